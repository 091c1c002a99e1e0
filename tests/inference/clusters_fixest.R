# Writes clusters_fixest.csv: fixest's tests for clusters.csv, clustered in two and three ways.
library(fixest)
d <- na.omit(read.csv("clusters.csv"))
d$one <- 1
out <- NULL
for (weighting in c("plain", "weighted")) for (ways in c("firm+year", "firm+year+region", "firm^year+region")) {
  w <- if (weighting == "plain") d$one else d$w
  fit <- feols(y ~ x + z + treated, d, weights = w)
  V <- vcov(fit, cluster = as.formula(paste("~", ways)), vcov_fix = FALSE, attr = TRUE)
  se <- sqrt(diag(V))
  df <- attr(V, "df.t")
  out <- rbind(out, data.frame(weighting, ways, std_err = se, df, p_value = 2 * pt(-abs(coef(fit) / se), df)))
}
write.csv(out, "clusters_fixest.csv", row.names = FALSE, quote = FALSE, na = "")
