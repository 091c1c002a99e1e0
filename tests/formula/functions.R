# Writes functions.json: R's design matrices for each function and operator, with all arguments,
# on rows with gaps; and R's terms for formulas drawn at random.
# Run from this folder: Rscript functions.R
library(splines)
set.seed(2)
n <- 16
data <- data.frame(
  x = round(runif(n, 1, 5), 2), z = round(rnorm(n), 2), k = sample(rep_len(c(2, 5, 11), n)),
  a = sample(rep_len(c("lo", "mid", "hi", "top"), n)), flag = runif(n) < 0.5, y = rnorm(n)
)
data <- transform(
  data, y = round(y, 2), u = replace(z, c(2, 7, 9), NA), v = replace(x, c(7, 12), NA),
  g = replace(a, c(3, 9), NA), on = replace(flag, c(1, 2, 12), NA), j = replace(k, 5, NA)
)
new <- transform(data, x = seq(0.5, 6, length.out = n), z = rev(z) + 1)

terms <- c(
  "log(x, base = 3)", "log(x, k)", "log2(x) + log10(x) + log1p(x) + expm1(z)",
  "sin(x) + cos(x) + tan(z)", "floor(z) + ceiling(z) + trunc(z) + sign(z) + round(x, 1)",
  "round(z)", "pmin(x, z, k)", "pmax(x, z + 3, k, 2.5)", "pmin(u, v)", "pmax(u, v, na.rm = TRUE)",
  "pmin(x)", "I(x - mean(x, trim = 0.2))", "I(x - mean(x, 0.7))", "I(x / sd(x) - median(z))",
  "I(x / var(x) / sum(z))", "I(x - min(x, z) + max(z, 9))", "I(x > quantile(x, 0.3))",
  "ifelse(is.na(u), mean(u, na.rm = TRUE), u)", "ifelse(is.na(u), median(u, TRUE), u / sd(u, TRUE))",
  "scale(x, center = FALSE)", "scale(x, 2, 4)", "scale(x, center = 3)", "scale(x, FALSE, FALSE)",
  "scale(cbind(x, z))", "cbind(x, z)",
  "poly(x, degree = 3)", "poly(x)", "poly(x, 2, simple = TRUE)", "poly(x, z, degree = 2)",
  "poly(x, z, k, degree = 2, raw = TRUE)", "poly(v, 2, raw = T)",
  "poly(x, 2, coefs = list(alpha = c(3, 2.5), norm2 = c(1, 16, 20, 30)))",
  "bs(x)", "bs(x, 5)", "bs(x, 5, degree = 1)", "bs(x, df = 5, intercept = TRUE)",
  "bs(x, knots = c(3, 2))", "bs(x, knots = 2.5, degree = 2)", "bs(x, df = 4, knots = c(2, 3))",
  "bs(x, df = 5, Boundary.knots = c(0, 8))", "bs(x, df = 5, Boundary.knots = c(2, 4))",
  "bs(x, NULL, 3, 2, TRUE, c(0, 6))", "bs(x, knots = seq(2, 3, 0.5))", "bs(x, knots = 2:3)",
  "ns(x)", "ns(x, 4, intercept = TRUE)", "ns(x, df = 3, Boundary.knots = c(2, 4))",
  "ns(x, knots = quantile(x, c(0.3, 0.6)))", "ns(x, NULL, 3, FALSE, c(0, 6))",
  "splines::ns(x, 3) + stats::poly(z, 2) + base::log(k) + base::abs(z)",
  "factor(k, levels = c(11, 2, 5))", "factor(k, c('5', '2', '11'))", "factor(j)",
  "factor(k, labels = c('s', 'm', 'l'))", "factor(k, labels = c('s', 'l', 'l'))",
  "factor(k, c(5, 11, 2), c('m', 'l', 's'))", "factor(k, labels = 'dose')",
  "factor(a, exclude = 'lo')", "factor(g, exclude = NULL)", "factor(k, ordered = TRUE)",
  "factor(flag)", "factor(k %/% 5)", "factor(on)",
  "relevel(factor(k), ref = '5')", "relevel(factor(a), 3)", "0 + relevel(factor(a), 'mid')",
  "C(relevel(factor(a), 'mid'), contr.sum)", "relevel(relevel(factor(a), 'mid'), 'top')",
  "C(factor(a), sum)", "C(factor(a), helmert)", "C(factor(a), poly)", "C(factor(a), SAS)",
  "C(factor(a), treatment, base = 3)", "C(factor(k), base = 2)", "C(factor(a), contr.poly, 2)",
  "C(factor(a), contr = contr.sum, how.many = 2)", "C(factor(k), contr.treatment(3, base = 2))",
  "C(factor(k), contr.treatment(3, 3))", "C(factor(a), contr.sum(4))",
  "C(factor(a), contr.helmert(4))", "C(factor(a), 'contr.helmert')",
  "C(factor(k), contr.poly(3, scores = c(2, 5, 11)))", "C(factor(k), contr.poly, scores = c(1, 2, 7))",
  "ifelse(flag, u, 0)", "ifelse(on, x, z)", "ifelse(u > 0, 1, 0)", "ifelse(k - 2, x, v)",
  "ifelse(z > 0, 'up', 'down')", "ifelse(u > 0, a, 'none')", "ifelse(flag, x > 3, FALSE)",
  "ifelse(z > 0, x, NA)", "ifelse(test = flag, no = x, yes = z)",
  "is.na(u)", "!is.na(g)", "!flag", "x + !on", "(!flag):x", "I(!u > 0)", "I(x * !flag)", "I(!z)",
  "(k == 5)", "k == 5", "(k == 5):x + (x + z > 3)", "(g != 'lo')", "(g == a)", "(j == '5')",
  "I(k == 2 | flag)", "I(x > 2 & z < 0)", "I(x > 2 & z < 0 | k == 5)", "I(!flag & x > 2)",
  "I(u > 0 | on)", "I(u > 0 & on)", "(flag | z > 0)", "I(k - 2 & flag)", "I(flag == TRUE)",
  "I(on * x)", "I(flag + on)", "I(-flag)", "as.numeric(on)", "I(u^0)",
  "I(g %in% c('lo', 'top'))", "I(j %in% 2:5)", "I(!j %in% c(2, NA))", "I(k + 1 %in% c(1, 3))",
  "I(k %% 3)", "I(x * k %% 3)", "I(-k %% 3)", "I(k %/% 3 * x)", "I(z %% -0.7)", "I(2^k %% 5)",
  "I(-2^z)", "I(2^-z)", "I(x^z^2)", "I(k / 2L)", "I(x * pi)", "I(1e-1 * x + .5)",
  "asin(x / 6) + acos(x / 7) + atan(z) + atan2(z, x)", "sinh(z) + cosh(z) + tanh(z)",
  "asinh(z) + acosh(x) + atanh(x / 6)", "as.integer(3 * u)", "as.integer(on)", "as.character(j)",
  "ordered(k)", "interaction(k, on, drop = TRUE)", "interaction(g, k > 2, drop = TRUE)",
  "cut(x, 3)", "cut(v, c(0, 3, 2, Inf))", "cut(k, c(2, 5, 11))", "cut(k, c(2, 5, 11), right = FALSE)",
  "cut(j, c(2, 5, 11), include.lowest = TRUE)", "cut(k, c(2, 5, 11), NULL, TRUE, FALSE)",
  "cut(v, 2:5, labels = FALSE)", "cut(x, c(1, 2, 4, 5), c('s', 'l', 'l'))",
  "cut(x, quantile(x, 0:3 / 3), include.lowest = TRUE, ordered_result = TRUE)",
  "poly(cbind(x, z), degree = 2)", "ns(x, knots = c(1, 1.5) * 2, Boundary.knots = range(x) + c(-1, 1))",
  "bs(x, knots = 4 - 1:2)", "bs(x, knots = -c(-2, -3))", "I(k %in% (c(1, 2.5) * 2))",
  "I(k %in% (c(1, 2) + c(1, 3)))", "I(k %in% -1:2)", "I(k %in% 2^(1:3))"
)
designs <- lapply(terms, function(term) {
  text <- paste("y ~", term)
  frame <- suppressWarnings(model.frame(as.formula(text), data))
  model <- terms(frame)
  design <- model.matrix(model, frame)
  own <- attr(design, "assign") > 0
  case <- list(formula = text, rows = as.integer(rownames(design)), X = design[, own, drop = FALSE])
  # R forgets what other functions learned.
  if (grepl("^(bs|ns|poly)\\(x", term) && !grepl("simple", term)) {
    fresh <- suppressWarnings(model.frame(model, new, na.action = na.pass))
    case$new <- model.matrix(model, fresh)[, own, drop = FALSE]
  }
  case
})

draw <- function(depth) {
  if (depth == 0 || runif(1) < 0.2) return(sample(c("x", "z", "k", "a", "flag"), 1))
  sign <- sample(c("+", "+", "+", "-", "*", "*", ":", ":", "/", "%in%"), 1)
  text <- paste(draw(depth - 1), sign, draw(depth - 1))
  if (runif(1) < 0.5) text else paste0("(", text, ")", sample(c("", "", "", "^2", "^3"), 1))
}
notation <- lapply(1:150, function(i) {
  text <- paste0("y ~ ", sample(c("", "", "0 + ", "-1 + "), 1), draw(3), sample(c("", "", " - 1", " + 1"), 1))
  model <- terms(as.formula(text))
  list(formula = text, terms = I(attr(model, "term.labels")), intercept = attr(model, "intercept") == 1)
})

result <- list(data = as.list(data), new = as.list(new), designs = designs, notation = notation)
writeLines(jsonlite::toJSON(result, digits = 13, auto_unbox = TRUE, na = "null"), "functions.json")
