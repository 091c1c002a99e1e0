from tests.frames import data, frame, reference

__all__ = ["data", "frame", "reference"]
