# Writes reference.json: R's design matrices and type 3 tests for formulas on generated data.
# Run from this folder: Rscript reference.R
library(splines)
set.seed(1)
n <- 36
data <- data.frame(
  x = round(runif(n, 1, 5), 2), z = round(rnorm(n), 2), k = sample(c(2, 5, 11), n, TRUE),
  a = sample(rep(c("lo", "mid", "hi"), c(14, 12, 10))), b = sample(rep(c("u", "v"), c(20, 16))),
  flag = runif(n) < 0.5, y = round(rnorm(n, 10), 2)
)
# R needs every level among the new rows. Their x reaches beyond the fitted range at both ends.
new <- subset(data, !duplicated(a) | !duplicated(b) | !duplicated(k))
new <- transform(new, x = seq(0.5, 6, length.out = nrow(new)), z = z + 1)

shared <- c(
  "y ~ z + x", "y ~ .", "y ~ . - a - z", "y ~ x:z + a + x", "y ~ a * b", "y ~ b:a + a + b",
  "y ~ a * b * x", "y ~ (a + b + x)^2", "y ~ (a + z) * (b + x)", "y ~ a:b", "y ~ a / b",
  "y ~ a + b %in% a", "y ~ a / x", "y ~ x:a", "y ~ x + x:a", "y ~ x:z + x:a", "y ~ 0 + a + b",
  "y ~ x + a - 1", "y ~ 0 + a * b", "y ~ 0 + a + a:x", "y ~ 0 + x:a + b", "y ~ 0 + a:b",
  "y ~ (x + z + k + b)^4", "y ~ (z + x)^50",
  "y ~ a * b - a", "y ~ flag * x", "y ~ 0 + flag", "y ~ x:flag", "y ~ factor(k) * z",
  "y ~ as.factor(k)", "y ~ factor(a, levels = c('lo', 'mid', 'hi'))",
  "y ~ relevel(factor(a), ref = 'mid')", "y ~ C(factor(a), contr.sum) * x",
  "y ~ C(factor(a), contr.helmert)", "y ~ C(factor(k), contr.SAS)",
  "y ~ x + I(x^2) + I(k^2 + 1)", "y ~ I(-x^2) + I(2^k / 3)", "y ~ log(x) + sqrt(k) + exp(z)",
  "y ~ log(x, 2) + abs(z) + pmax(x, 2)", "y ~ poly(x, 3)", "y ~ poly(x, 2, raw = TRUE)",
  "y ~ poly(x, 2) * a", "y ~ poly(x, 2):poly(z, 2)", "y ~ scale(x) + scale(z, scale = FALSE)",
  "y ~ bs(x, df = 5)", "y ~ bs(x, knots = c(2, 3), degree = 2)", "y ~ ns(x, df = 3)",
  "y ~ ns(x, 1)", "y ~ ns(x, knots = c(2, 4))", "y ~ I(x > 3) * z",
  "y ~ I((x > 3) + (z > 0)) + I(flag * x)", "y ~ ifelse(a == 'lo', x, 0)", "log(y) ~ .",
  "1 / y ~ x", "y - z ~ x", "y^2 ~ x", "cbind(y, log(x)) ~ ."
)
designs <- lapply(shared, function(text) {
  frame <- model.frame(as.formula(text), data)
  model <- terms(frame)
  design <- model.matrix(model, frame)
  model_new <- delete.response(model)
  fresh <- suppressWarnings(model.frame(model_new, new, xlev = .getXlevels(model, frame)))
  fresh <- model.matrix(model_new, fresh, contrasts.arg = attr(design, "contrasts"))
  own <- attr(design, "assign") > 0
  list(
    formula = text, intercept = !all(own), assign = I(attr(design, "assign")[own]),
    terms = I(attr(model, "term.labels")), X = design[, own, drop = FALSE],
    y = t(model.response(frame)), new = fresh[, own, drop = FALSE]
  )
})

options(contrasts = c("contr.sum", "contr.poly"))
tested <- c(
  "y ~ a * b", "y ~ a * x + z", "y ~ a * b * x", "y ~ a / b", "y ~ a / x", "y ~ 0 + a * b",
  "y ~ poly(x, 2) * a", "y ~ flag * b", "y ~ x * z", "y ~ (a + b + flag)^2"
)
type3 <- lapply(tested, function(text) {
  table <- head(car::Anova(lm(as.formula(text), data), type = 3), -1)
  list(formula = text, df = table$Df, sum_sq = table$`Sum Sq`)
})

result <- list(data = as.list(data), new = as.list(new), designs = designs, type3 = type3)
writeLines(jsonlite::toJSON(result, digits = NA, auto_unbox = TRUE), "reference.json")
