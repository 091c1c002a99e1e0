# Writes classical.json: R's answers for the classical statistics.
#   Rscript tests/reference/classical.R "$REGX_DATA" tests/reference/classical.json
paths <- commandArgs(trailingOnly = TRUE)

describe <- function(file, response, predictors, intercept = TRUE, weighted = FALSE) {
  data <- read.csv(file.path(paths[1], "textbook", paste0(file, ".csv")))
  w <- if (weighted) (seq_len(nrow(data)) - 1) %% 5 / 2  # Every fifth weight is zero.
  fit <- lm(reformulate(predictors, response, intercept), data, weights = w)
  reduced <- lm(reformulate(predictors[1], response, intercept), data, weights = w)
  empty <- lm(reformulate(if (intercept) "1" else "0", response), data, weights = w)
  s <- summary(fit)
  new <- as.data.frame(lapply(data[predictors], quantile, c(0.1, 0.6)))
  mean <- predict(fit, new, interval = "confidence", level = 0.9, se.fit = TRUE)
  overall <- anova(empty, fit)
  partial <- anova(reduced, fit)
  shown <- as.character(2:5)
  list(
    file = file, response = response, predictors = predictors, intercept = intercept,
    weighted = weighted, new = as.matrix(new),
    expected = list(
      coef = coef(fit), std_err = coef(s)[, 2], t_stat = coef(s)[, 3], p_value = coef(s)[, 4],
      vcov = vcov(fit), conf_int = confint(fit), sigma = s$sigma, r2 = s$r.squared,
      r2_adj = s$adj.r.squared, f_stat = s$fstatistic[[1]], f_p_value = overall$`Pr(>F)`[2],
      ss_total = overall$RSS[1], ss_regression = overall$`Sum of Sq`[2],
      ss_residual = deviance(fit), log_lik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
      nobs = nobs(fit), df_model = s$fstatistic[[2]], df_resid = df.residual(fit),
      fitted = fitted(fit)[shown], residuals = residuals(fit)[shown],
      leverage = hatvalues(fit)[shown], mean_std_err = mean$se.fit, confidence = mean$fit,
      prediction = predict(fit, new, interval = "prediction", weights = 1),
      partial = c(partial$F[2], partial$Df[2], partial$Res.Df[2], partial$`Pr(>F)`[2])
    )
  )
}

media <- c("TV", "Radio", "Newspaper")
jsonlite::write_json(
  list(
    advertising = describe("Advertising", "Sales", media),
    dwaine = describe("Dwaine", "sales", c("targtpop", "dispoinc")),
    body_fat = describe("BodyFat", "bodyfat", c("triceps", "thigh", "midarm")),
    weighted = describe("Advertising", "Sales", media, weighted = TRUE),
    weighted_no_intercept = describe("Advertising", "Sales", media, FALSE, TRUE)
  ),
  paths[2], digits = NA, auto_unbox = TRUE, pretty = TRUE
)
