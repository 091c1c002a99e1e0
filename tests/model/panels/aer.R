# Rscript aer.R: writes aer.json, from lm with dummies, AER, sandwich and clubSandwich.
suppressMessages({
  library(AER)
  library(clubSandwich)
})
panel <- read.csv("panel.csv")
plain <- function(x) I(as.vector(x))
errors <- function(V, kept = TRUE) plain(sqrt(diag(as.matrix(V)))[kept])

two_stage <- function(ours, theirs, endogenous, weighted) {
  data <- panel[complete.cases(panel[all.vars(as.formula(theirs))]), ]
  data$used <- if (weighted) data$weight else 1
  fit <- if (weighted) ivreg(as.formula(theirs), data = data, weights = used) else ivreg(as.formula(theirs), data = data)
  covariances <- list(
    classical = vcov, HC0 = function(f) vcovHC(f, type = "HC0"), HC1 = function(f) vcovHC(f, type = "HC1"),
    state = function(f) vcovCL(f, cluster = data$state, type = "HC1"),
    newey_west = function(f) NeweyWest(f, lag = 3, prewhite = FALSE)
  )
  if (!weighted) { # AER's leverage ignores the weights, and clubSandwich's working model does too.
    covariances$HC3 <- function(f) vcovHC(f, type = "HC3")
  }
  Z <- model.matrix(fit, component = "instruments")
  tested <- which(!colnames(Z) %in% names(coef(fit)))
  exclusion <- function(response, covariance) {
    stage <- lm(response ~ 0 + Z, weights = data$used)
    b <- coef(stage)[tested]
    drop(b %*% solve(covariance(stage)[tested, tested], b)) / length(b)
  }
  X <- as.matrix(data[endogenous])
  overview <- summary(fit, diagnostics = TRUE)
  new <- model.matrix(fit, component = "regressors")[1:3, , drop = FALSE]
  result <- list(
    formula = ours, weighted = weighted, coef = plain(coef(fit)), sigma = overview$sigma,
    r2 = overview$r.squared, r2_adj = overview$adj.r.squared, f_stat = overview$waldtest[1],
    residuals = plain(residuals(fit)[1:8]), fitted = plain(fitted(fit)[1:8]),
    std_err_of_mean = errors(new %*% vcov(fit) %*% t(new)),
    std_err = lapply(covariances, function(f) errors(f(fit))),
    first_stage = lapply(covariances, function(f) plain(apply(X, 2, exclusion, f))),
    anderson_rubin = lapply(covariances, function(f) exclusion(data$y - rowSums(X) / 2, f))
  )
  if (!weighted) {
    result$sargan <- plain(overview$diagnostics["Sargan", c("statistic", "df1", "p-value")])
    result$leverage <- plain(hatvalues(fit)[1:8])
    for (type in c("CR2", "CR3")) result[[type]] <- errors(vcovCR(fit, data$state, type))
  }
  result
}

# Without singletons, whose leverage of 1 would make HC3 undefined.
dummies <- function(effects, weighted) {
  data <- panel[complete.cases(panel[c("y", "x", "w")]), ]
  data <- data[ave(data$y, data$unit, FUN = length) > 1, ]
  data$used <- if (weighted) data$weight else 1
  terms <- paste0("factor(", effects, ")", collapse = " + ")
  fit <- lm(as.formula(paste("y ~", terms, "+ x + w")), data, weights = used)
  own <- c("x", "w")
  smaller <- lm(y ~ x + w, data, weights = used)
  result <- list(
    formula = paste("y ~ x + w |", paste(effects, collapse = " + ")), weighted = weighted,
    coef = plain(coef(fit)[own]), df_resid = fit$df.residual, log_lik = as.vector(logLik(fit)),
    aic = AIC(fit), bic = BIC(fit), r2 = summary(fit)$r.squared, r2_adj = summary(fit)$adj.r.squared,
    residuals = plain(residuals(fit)[1:8]), leverage = plain(hatvalues(fit)[1:8]),
    limits = unname(predict(fit, interval = "confidence")[1:8, ]),
    sequential = plain(anova(fit)[own, "F value"]), effects_f = anova(smaller, fit)$F[2],
    std_err = list(classical = errors(vcov(fit), own))
  )
  for (type in paste0("HC", 0:5)) result$std_err[[type]] <- errors(vcovHC(fit, type = type), own)
  if (identical(effects, "unit") && !weighted) {
    test <- coef_test(fit, "CR2", cluster = data$state, coefs = own)
    result$CR2 <- list(std_err = plain(test$SE), df = plain(test$df_Satt))
  }
  if (identical(effects, "unit")) {
    without <- function(state) coef(update(fit, data = data[data$state != state, ]))[own] - coef(fit)[own]
    result$jackknife <- plain(sqrt(rowSums(sapply(unique(data$state), without)^2)))
  }
  result
}

cases <- list(two_stage = list(), dummies = list())
add <- function(kind, case) cases[[kind]][[length(cases[[kind]]) + 1]] <<- case
for (weighted in c(FALSE, TRUE)) {
  add("two_stage", two_stage("y ~ w + [x ~ z1 + z2]", "y ~ w + x | w + z1 + z2", "x", weighted))
  add("two_stage", two_stage(
    "y ~ kind + [x + x2 ~ z1 + z2 + z3]", "y ~ kind + x + x2 | kind + z1 + z2 + z3", c("x", "x2"), weighted
  ))
  for (effects in list("unit", c("unit", "year"), c("unit", "plant"), c("year", "unit", "kind"))) {
    add("dummies", dummies(effects, weighted))
  }
}
jsonlite::write_json(cases, "aer.json", auto_unbox = TRUE, digits = 14)
