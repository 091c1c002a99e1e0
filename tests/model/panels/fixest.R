# Rscript fixest.R: writes fixest.json, from fixest 0.14 with its default small-sample factors.
library(fixest)
setFixest_notes(FALSE)
panel <- read.csv("panel.csv")
covariances <- list(
  classical = "iid", HC1 = "hetero", unit = ~unit, state = ~state, firm = ~firm,
  "unit year" = ~ unit + year
)

describe <- function(ours, theirs, weighted) {
  data <- panel[!is.na(panel$firm), ]
  fit <- feols(as.formula(theirs), data, weights = if (weighted) ~weight, fixef.tol = 1e-11)
  each <- function(f) lapply(covariances, function(v) f(summary(fit, vcov = v, vcov_fix = FALSE)))
  result <- list(
    formula = ours, weighted = weighted, names = I(sub("^fit_", "", names(coef(fit)))),
    coef = I(unname(coef(fit))), nobs = nobs(fit), ss_residual = fit$ssr,
    r2 = unname(r2(fit, "r2")), r2_adj = unname(r2(fit, "ar2")), r2_within = unname(r2(fit, "wr2")),
    std_err = each(function(s) I(as.vector(se(s)))), p_value = each(function(s) I(as.vector(pvalue(s))))
  )
  if (isTRUE(fit$is_iv)) {
    # fixest's R-squared has the residuals of the second stage. AER's and regx's have y - Xb.
    share <- fit$ssr / fit$ssr_null / (1 - result$r2)
    for (name in c("r2", "r2_adj", "r2_within")) result[[name]] <- 1 - (1 - result[[name]]) * share
    wald <- function(v) I(sapply(fit$iv_first_stage, function(stage) {
      tested <- grep("^z", names(coef(stage)))
      b <- coef(stage)[tested]
      drop(b %*% solve(vcov(stage, vcov = v, vcov_fix = FALSE)[tested, tested], b)) / length(b)
    }, USE.NAMES = FALSE))
    result$first_stage <- lapply(covariances, function(v) I(unname(wald(v))))
    if (!weighted) result$sargan <- fitstat(fit, "sargan")$sargan$stat
  } else if (fit$nobs_origin == nrow(data) && length(fit$fixef_vars) == 2) {
    result$effects <- lapply(fixef(fit, fixef.tol = 1e-11, notes = FALSE), as.list)
  }
  result
}

effects <- c("unit", "unit + year", "unit + firm", "unit + year + firm", "kind + state^year")
formulas <- c(
  lapply(paste("y ~ x + w |", effects), rep, 2),
  list(
    c("y ~ w + [x ~ z1 + z2] | unit + year", "y ~ w | unit + year | x ~ z1 + z2"),
    c("y ~ w + [x + x2 ~ z1 + z2 + z3] | unit", "y ~ w | unit | x + x2 ~ z1 + z2 + z3")
  )
)
cases <- list()
for (pair in formulas) for (weighted in c(FALSE, TRUE)) {
  cases[[length(cases) + 1]] <- describe(pair[1], pair[2], weighted)
}
jsonlite::write_json(cases, "fixest.json", auto_unbox = TRUE, digits = 14)
