# Times clustered tests for analysis.py. Arguments: a file of doubles, its columns, and the job.
# It prints the best seconds, the standard errors and, for CR2, their degrees of freedom.
arguments <- commandArgs(trailingOnly = TRUE)
columns <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- as.data.frame(matrix(values, ncol = length(columns), dimnames = list(NULL, columns)))
for (name in c("firm", "year")) data[[name]] <- as.integer(data[[name]])
formula <- y ~ x1 + x2 + x3

job <- switch(arguments[3],
  cluster = function() fixest::se(fixest::feols(formula, data, cluster = ~ firm + year, nthreads = 0)),
  CR2 = function() unlist(clubSandwich::coef_test(lm(formula, data), "CR2", cluster = data$firm)[c("SE", "df_Satt")]),
  CR3 = function() sqrt(diag(clubSandwich::vcovCR(lm(formula, data), data$firm, "CR3")))
)
result <- job()
times <- c()
while (sum(times) < 1) {
  start <- Sys.time()
  job()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(format(c(min(times), result), digits = 15), "\n")
