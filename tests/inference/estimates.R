# Writes estimates.json: linear combinations, lack of fit and the Brown-Forsythe test, for
# clusters.csv and for the Toluca data. Run it in this folder, with REGX_DATA set.
suppressMessages({library(car); library(sandwich); library(jsonlite)})
d <- na.omit(read.csv("clusters.csv"))
d$dose <- round(d$z)
toluca <- read.csv(file.path(Sys.getenv("REGX_DATA"), "textbook", "Toluca.csv"))

second_row <- function(table) c(table$F[2], table$Df[2], table$Res.Df[2], table$`Pr(>F)`[2])
levene <- function(fit, groups) {
  table <- leveneTest(weighted.residuals(fit), factor(groups))
  c(table$`F value`[1], table$Df, table$`Pr(>F)`[1])
}
L <- rbind(c(0, 1, 12, 0), c(1, 0.5, -2, 1), c(0, 0, 1, -1))

combinations <- function(fit, V, df) {
  estimate <- drop(L %*% coef(fit))
  se <- sqrt(diag(L %*% V %*% t(L)))
  p <- apply(L, 1, function(row) {
    pf(linearHypothesis(fit, row, vcov. = V)$F[2], 1, df, lower.tail = FALSE)
  })
  list(estimate = estimate, std_err = se, p_value = p, lower = estimate - qt(0.95, df) * se)
}

results <- function(weights) {
  d$weights <- weights
  fit <- lm(y ~ x + z + treated, d, weights = weights)
  line <- lm(y ~ dose + treated, d, weights = weights)
  list(
    classical = combinations(fit, vcov(fit), df.residual(fit)),
    HC3 = combinations(fit, vcovHC(fit), df.residual(fit)),
    cluster = combinations(fit, vcovCL(fit, d$firm), 11),
    bonferroni = confint(fit, c("z", "x"), level = 0.95),
    lack_of_fit = second_row(anova(line, lm(y ~ factor(paste(dose, treated)), d, weights = weights))),
    by_region = levene(fit, d$region),
    by_fitted = levene(fit, fitted(fit) > median(fitted(fit)))
  )
}

hours <- lm(work_hours ~ lot_size, toluca)
writeLines(toJSON(list(
  L = L, plain = results(rep(1, nrow(d))), weighted = results(d$w),
  toluca = list(
    brown_forsythe = levene(hours, toluca$lot_size > 70),
    lack_of_fit = second_row(anova(hours, lm(work_hours ~ factor(lot_size), toluca)))
  )
), digits = I(14), auto_unbox = TRUE), "estimates.json")
