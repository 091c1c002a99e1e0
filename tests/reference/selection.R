# Writes selection.json: the paths of step() and the subsets of leaps on four textbook data sets.
# Usage: REGX_DATA=folder Rscript tests/reference/selection.R

read <- function(name, ...) {
  path <- file.path(Sys.getenv("REGX_DATA"), "textbook", paste0(name, ".csv"))
  na.omit(read.csv(path, stringsAsFactors = TRUE, ...))
}
everything <- function(response, data, without = NULL) {
  paste(response, "~", paste(setdiff(names(data), c(response, without)), collapse = " + "))
}
data <- list(
  Hitters = read("Hitters", row.names = 1), Credit = read("Credit", row.names = 1),
  SurgicalUnit = read("SurgicalUnit"), HaldCement = read("HaldCement")
)
models <- list(
  list(data = "Hitters", formula = everything("Salary", data$Hitters)),
  list(data = "Credit", formula = everything("Balance", data$Credit)),
  list(data = "SurgicalUnit", formula = everything("ln_survival", data$SurgicalUnit, "survival")),
  list(data = "HaldCement", formula = everything("y", data$HaldCement)),
  list(data = "Credit", formula = "Balance ~ (Income + Rating + Student + Ethnicity + Age)^2"),
  list(data = "Credit", formula = "Income ~ Ethnicity * Married * Limit + Cards", weights = "Age")
)

search <- function(model, direction, start, criterion) {
  d <- data[[model$data]]
  d$w <- if (is.null(model$weights)) 1 else d[[model$weights]]
  full <- as.formula(model$formula)
  first <- lm(if (start == "full") full else update(full, . ~ 1), d, weights = w)
  k <- if (criterion == "aic") 2 else log(nrow(d))
  last <- step(first, full, direction = sub("mixed", "both", direction), k = k, trace = 0)
  list(
    direction = direction, start = start, criterion = criterion,
    steps = I(as.character(last$anova$Step[-1])), sse = I(last$anova[["Resid. Dev"]][-1]),
    value = AIC(last, k = k), coef = as.list(coef(last)), fitted = unname(head(fitted(last), 3))
  )
}

subsets <- function(model) {
  d <- data[[model$data]]
  frame <- model.frame(as.formula(model$formula), d)
  X <- model.matrix(terms(frame), frame)[, -1]
  best <- summary(leaps::regsubsets(X, model.response(frame), nvmax = ncol(X)))
  list(
    masks = apply(best$which[, -1] + 0, 1, paste, collapse = ""),
    sse = best$rss, cp = best$cp, r2_adj = best$adjr2
  )
}

ways <- list(c("forward", "empty"), c("backward", "full"), c("mixed", "empty"), c("mixed", "full"))
results <- lapply(models, function(model) {
  paths <- lapply(ways, function(w) lapply(c("aic", "bic"), \(k) search(model, w[1], w[2], k)))
  additive <- !grepl("[*^]", model$formula)
  c(model, list(paths = unlist(paths, recursive = FALSE), subsets = if (additive) subsets(model)))
})
jsonlite::write_json(results, "tests/reference/selection.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
