# Writes adjust.json: p.adjust on p-values with ties, gaps, 0 and 1.
# Usage: Rscript tests/reference/adjust.R

set.seed(1)
p <- rbind(runif(12)^4, round(runif(12)^3, 2), c(0, 1, 1e-300, runif(9) / 20), NA)
p[2, c(1, 5, 6)] <- NA
p[3, 12] <- NA
methods <- c("holm", "bonferroni", "hochberg", "BH", "BY")
answers <- sapply(methods, simplify = FALSE, function(m) list(
  rows = t(apply(p, 1, p.adjust, m)), all = matrix(p.adjust(p, m), nrow(p)),
  n20 = p.adjust(p[2, ], m, n = 20), n5000 = p.adjust(p[1, ] / 1e4, m, n = 5000)
))
jsonlite::write_json(c(list(p = p), answers), "tests/reference/adjust.json", digits = I(17), na = "null")
