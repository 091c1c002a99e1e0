# Writes offsets.json: what R gives for a fit with an offset, and for HC5.
#   Rscript tests/model/offsets.R > tests/model/offsets.json
suppressMessages({library(sandwich); library(jsonlite)})
set.seed(1)
d <- data.frame(x = round(c(9, rnorm(47)), 3), v = round(runif(48), 3), z = round(rexp(48), 3))
d$w <- round(runif(48, 0.5, 2), 2)
d$y <- round(1 + d$x + 3 * log(d$z) + rnorm(48) * (1 + abs(d$x)), 3)
fit <- lm(y ~ x + v + offset(3 * log(z)), d, weights = w)
band <- predict(fit, d[1:3, ], interval = "confidence")
cat(toJSON(digits = NA, auto_unbox = TRUE, dataframe = "columns", list(
  data = d, coef = unname(coef(fit)), fitted = unname(fitted(fit)), log_lik = c(logLik(fit)),
  residuals = unname(resid(fit)), upper = unname(band[, "upr"]),
  hc5 = unname(sqrt(diag(vcovHC(fit, "HC5")))),
  f_stat = anova(lm(y ~ offset(3 * log(z)), d, weights = w), fit)$F[2]
)))
