# Writes clusters.csv, an unbalanced panel with gaps, and clusters.json: what sandwich and
# clubSandwich give for it. Run it in this folder, and then clusters_fixest.R.
suppressMessages({library(sandwich); library(clubSandwich); library(jsonlite)})

set.seed(16)
sizes <- c(1, 2, 2, 3, 4, 5, 6, 7, 9, 12, 15, 24)
firm <- rep(seq_along(sizes), sizes)
n <- length(firm)
d <- data.frame(firm = firm, year = sample(2001:2009, n, TRUE), region = sample(letters[1:6], n, TRUE))
d$x <- round(rnorm(12)[firm] + rnorm(9)[d$year - 2000] + rnorm(n), 3)
d$z <- round(rexp(n), 3)
d$treated <- as.numeric(firm %% 3 == 0 & d$year > 2004)
d$w <- round(runif(n, 0.2, 3) * (1 + firm %% 4), 2)
d$y <- round(with(d, x - z + rnorm(12)[firm] + x * rnorm(9)[year - 2000] + rnorm(n) * (1 + z)), 3)
d <- d[sample(n), ]
d$x[c(3, 40)] <- d$y[17] <- d$year[58] <- NA
write.csv(d, "clusters.csv", row.names = FALSE, na = "", quote = FALSE)
d <- na.omit(d)

joint <- function(fit, V, L) {
  test <- Wald_test(fit, L, V, test = "HTZ")
  c(test$Fstat, test$df_num, test$df_denom, test$p_val)
}

small_sample <- function(fit) {
  V <- vcovCR(fit, d$firm, type = "CR2")
  unit <- diag(length(coef(fit)))
  L <- rbind(unit[2, ] + 12 * unit[3, ], unit[2, ] - unit[4, ], model.matrix(fit)[1, ])
  # linear_contrast() fails on a weighted fit in version 0.5.8.
  df <- apply(L, 1, function(row) joint(fit, V, t(row))[3])
  estimate <- drop(L %*% coef(fit))
  se <- sqrt(diag(L %*% as.matrix(V) %*% t(L)))
  margin <- qt(0.95, df) * se
  each <- coef_test(fit, V)
  list(
    vcov = unclass(as.matrix(V)), df = each$df_Satt, p_value = each$p_Satt,
    lower = conf_int(fit, V, level = 0.9)$CI_L,
    two = joint(fit, V, unit[3:4, ]), three = joint(fit, V, unit[2:4, ]),
    L = L, contrasts = list(estimate = estimate, std_err = se, df = df, lower = estimate - margin, upper = estimate + margin)
  )
}

results <- function(weights) {
  d$weights <- weights
  fit <- lm(y ~ x + z + treated, d, weights = weights)
  dummies <- lm(y ~ x + z + treated + factor(firm), d, weights = weights)
  years <- lm(y ~ x + z + factor(year), d, weights = weights)
  # Without its own factors, so that the test can apply fixest's.
  raw <- function(fit, ways) vcovCL(fit, d[ways], type = "HC0", cadjust = FALSE)
  list(
    CR2 = small_sample(fit), CR2_dummies = small_sample(dummies),
    CR3 = unclass(as.matrix(vcovCR(fit, d$firm, type = "CR3"))),
    two_way = raw(fit, c("firm", "year")), indefinite = raw(years, c("firm", "year"))
  )
}

out <- list(plain = results(rep(1, nrow(d))), weighted = results(d$w))
writeLines(toJSON(out, digits = I(14), auto_unbox = TRUE), "clusters.json")
