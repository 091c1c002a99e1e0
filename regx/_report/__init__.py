"""Tables as text, HTML and frames."""
