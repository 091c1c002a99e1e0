# Writes analyst.json: what R, car, sandwich and lmtest give for the models below.
#   REGX_DATA=... Rscript tests/reference/analyst.R > tests/reference/analyst.json
suppressMessages({library(car); library(sandwich); library(lmtest); library(jsonlite)})
invisible(Sys.setlocale("LC_COLLATE", "C"))

set.seed(4)
n <- 48
generated <- data.frame(
  a = sample(c("p", "q", "r"), n, TRUE), b = sample(c("u", "v"), n, TRUE, c(0.6, 0.4)),
  x = round(rnorm(n, 5), 3), z = round(rexp(n), 3), v = round(runif(n, -2, 2), 3)
)
generated$y <- with(generated, round(x + (a == "q") * z + v + rt(n, 4) * (0.3 + z), 3))
generated$total <- generated$x + 2 * generated$z
# One combination of a and this factor never occurs.
generated$c <- with(generated, ifelse(a == "r", "u", b))

textbook <- function(name) {
  path <- file.path(Sys.getenv("REGX_DATA"), "textbook", paste0(name, ".csv"))
  na.omit(read.csv(path, na.strings = "?"))
}

models <- list(
  carseats = c("Carseats", "Sales ~ Price + ShelveLoc + US + Income + Price:ShelveLoc + ShelveLoc:US"),
  credit = c("Credit", "Balance ~ Income + Limit + Rating + Student + Ethnicity + Income:Student"),
  auto = c("Auto", "log(mpg) ~ horsepower + I(horsepower**2) + weight + year"),
  boston = c("Boston", "medv ~ crim + zn + chas + nox + rm + age + dis + tax + ptratio + lstat"),
  surgical = c("SurgicalUnit", "ln_survival ~ blood_clotting + prognostic + enzyme + alcohol_heavy"),
  numeric = c("generated", "y ~ x + z + v"),
  origin = c("generated", "y ~ 0 + x + z + v"),
  factorial = c("generated", "y ~ a + b + x + a:b + a:x"),
  aliased = c("generated", "y ~ x + z + total + v"),
  empty_cell = c("generated", "y ~ a + c + x + a:c")
)

weightings <- list(
  plain = function(i) 1 + 0 * i,
  weighted = function(i) 0.5 + (i * 7) %% 5,
  zeros = function(i) (0.5 + (i * 7) %% 5) * (i %% 11 != 3)
)

flat <- function(x) I(unname(unlist(x)))
chi_square <- function(test) flat(test[c("statistic", "parameter", "p.value")])

describe <- function(formula, data, weighting) {
  environment(formula) <- environment()
  data$i <- seq_len(nrow(data)) - 1
  data$w <- weighting(data$i)
  # Rows without weight are as good as absent, though sandwich and car would count them.
  data <- data[data$w > 0, ]
  rownames(data) <- NULL
  fit <- lm(formula, data, weights = w)
  kept <- !is.na(coef(fit))
  X <- model.matrix(fit)[, kept]
  y <- model.response(model.frame(fit))
  root <- sqrt(data$w)
  whitened <- lm(I(root * y) ~ 0 + I(root * X))
  b <- coef(fit)[kept]
  p <- length(b)
  slopes <- diag(p)[colnames(X) != "(Intercept)", ]
  terms <- attr(terms(fit), "term.labels")
  summed <- local({
    old <- options(contrasts = c("contr.sum", "contr.poly")); on.exit(options(old))
    lm(formula, data, weights = w)
  })
  new <- X[1:3, ]

  covariances <- list(
    classical = function(m) vcov(m, complete = FALSE),
    cluster = function(m) vcovCL(m, cluster = data$i %% 17),
    newey_west = function(m) NeweyWest(m, lag = 3, prewhite = FALSE)
  )
  for (kind in paste0("HC", 0:4)) covariances[[kind]] <- local({
    type <- kind
    function(m) vcovHC(m, type = type)
  })
  under <- function(name) {
    V <- covariances[[name]](fit)
    df <- if (name == "cluster") length(unique(data$i %% 17)) - 1 else fit$df.residual
    wald <- function(L, value = NULL) {
      flat(linearHypothesis(whitened, L, value, vcov. = V, error.df = df)[2, c("F", "Pr(>F)")])
    }
    table <- coeftest(whitened, unname(V), df = df)
    result <- list(
      df = df, std_err = flat(table[, 2]), p_value = flat(table[, 4]), vcov_row = flat(V[2, ]),
      lower = flat(b + qt(0.05, df) * table[, 2]), overall = wald(slopes),
      last_two = wald(diag(p)[c(p - 1, p), ])[1], shifted = wald(c(rep(0, p - 1), 2), 0.1),
      mean_std_err = flat(sqrt(rowSums((new %*% V) * new)))
    )
    if (all(kept) && name %in% c("HC3", "cluster")) {
      R <- qr.R(fit$qr)
      result$type1 <- flat(lapply(seq_along(terms), function(j) wald(R[fit$assign == j, ])[1]))
      result$type2 <- flat(Anova(fit, vcov. = V)[terms, "F"])
      result$type3 <- flat(Anova(summed, type = 3, vcov. = covariances[[name]](summed))[terms, "F"])
    }
    result
  }

  by_term <- function(table, ss) {
    list(df = flat(table[terms, "Df"]), sum_sq = flat(table[terms, ss]),
         p_value = flat(table[terms, "Pr(>F)"]))
  }
  sequential <- anova(fit)
  third <- if (all(kept)) by_term(Anova(summed, type = 3), "Sum Sq") else
    by_term(drop1(summed, terms, test = "F"), "Sum of Sq")
  shown <- c(1:4, which.max(cooks.distance(fit)), nrow(data))
  e <- root * resid(fit)
  moment <- function(k) mean((e - mean(e))^k)
  jb <- length(e) / 6 * (moment(3)^2 / moment(2)^3 + (moment(4) / moment(2)^2 - 3)^2 / 4)
  Z <- cbind(1, X[, colnames(X) != "(Intercept)"])
  result <- list(
    coef = flat(b), cov = sapply(names(covariances), under, simplify = FALSE),
    anova = list(
      list(df = flat(sequential$Df), sum_sq = flat(sequential$`Sum Sq`),
           p_value = flat(sequential$`Pr(>F)`)),
      by_term(suppressMessages(Anova(fit, singular.ok = TRUE)), "Sum Sq"), third
    ),
    rows = flat(data$i[shown]), standardized = flat(rstandard(fit)[shown]),
    studentized = flat(rstudent(fit)[shown]), cooks_distance = flat(cooks.distance(fit)[shown]),
    dffits = flat(dffits(fit)[shown]), dfbetas = unname(dfbetas(fit)[shown, ]),
    press = sum(rstandard(whitened, type = "predictive")^2),
    durbin_watson = unname(dwtest(whitened, exact = FALSE)$statistic),
    # bptest's own treatment of weights depends on their scale, so it gets the weighted residuals.
    koenker = chi_square(bptest(whitened, ~ 0 + Z)),
    breusch_pagan = chi_square(bptest(whitened, ~ 0 + Z, studentize = FALSE)),
    jarque_bera = flat(c(jb, 2, pchisq(jb, 2, lower.tail = FALSE)))
  )
  if (all(kept)) {
    result$gvif <- flat(as.matrix(suppressWarnings(suppressMessages(vif(fit))))[, 1])
    columns <- as.data.frame(unname(X[, colnames(X) != "(Intercept)"]))
    each <- if (nrow(slopes) < p) y ~ . else y ~ 0 + .
    result$vif <- flat(suppressWarnings(vif(lm(each, columns, weights = data$w))))
  }
  result
}

results <- lapply(models, function(model) suppressMessages({
  data <- if (model[1] == "generated") generated else textbook(model[1])
  used <- if (model[1] == "generated") weightings else weightings[1:2]
  c(list(data = model[1], formula = model[2]),
    lapply(used, function(weighting) describe(as.formula(model[2]), data, weighting)))
}))
cat(toJSON(list(generated = as.list(generated), models = results),
           digits = NA, auto_unbox = TRUE, na = "null"), "\n", sep = "")
