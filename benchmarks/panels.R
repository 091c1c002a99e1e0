# Times fixest for panels.py. Arguments: a file of doubles, its columns, and the effects of each fit.
# For each fit it prints the best seconds, the coefficients and their standard errors.
arguments <- commandArgs(trailingOnly = TRUE)
columns <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- as.data.frame(matrix(values, ncol = length(columns), dimnames = list(NULL, columns)))
for (name in setdiff(columns, c("y", "x1", "x2", "x3"))) data[[name]] <- as.integer(data[[name]])
fixest::setFixest_nthreads(0)
fixest::setFixest_notes(FALSE)

for (effects in arguments[-(1:2)]) {
  formula <- as.formula(paste("y ~ x1 + x2 + x3 |", effects))
  times <- c()
  while (sum(times) < 1.5) {
    start <- Sys.time()
    fit <- fixest::feols(formula, data, cluster = ~unit)
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat(format(c(min(times), coef(fit), fixest::se(fit)), digits = 15), "\n")
}
