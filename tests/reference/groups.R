# Writes groups.json: lm by group, with weights and gaps, and lm on each column of a matrix.
# Usage: Rscript tests/reference/groups.R

set.seed(1)
firm <- sample(rep(c("a", "b", "c", "d"), c(9, 25, 14, 12)))
n <- length(firm)
data <- data.frame(firm, u = round(rnorm(n) + 1000 * (firm == "b"), 3), v = round(rnorm(n), 3))
data$w <- round(runif(n, 0.5, 2), 2)
data$y <- round(data$u - 2 * data$v + rnorm(n), 3)
data$v[firm == "d"] <- 3
data$u[c(4, 17)] <- NA

fits <- lapply(split(data, firm), function(part) lm(y ~ u + v, part, weights = w))
complete <- function(values) unname(values[c("(Intercept)", "u", "v")])
groups <- lapply(fits, function(fit) list(
  coef = unname(coef(fit)), std_err = complete(coef(summary(fit))[, 2]),
  p_value = complete(coef(summary(fit))[, 4]), r2 = summary(fit)$r.squared,
  log_lik = as.numeric(logLik(fit)), hc1 = complete(sqrt(diag(sandwich::vcovHC(fit, "HC1"))))
))
residuals <- unlist(unname(lapply(fits, residuals)))[rownames(data)]

G <- matrix(rbinom(n * 5, 2, 0.4), n)
G[c(3, 30, 31), 2] <- NA
columns <- t(apply(G, 2, function(g) {
  fit <- lm(y ~ v + firm + g, data)
  c(coef(summary(fit))["g", ], fit$df.residual, sqrt(sandwich::vcovHC(fit, "HC0")["g", "g"]))
}))
jsonlite::write_json(
  list(data = data, groups = groups, residuals = unname(residuals), G = G, columns = columns),
  "tests/reference/groups.json", dataframe = "columns", digits = I(17), na = "null", auto_unbox = TRUE
)
