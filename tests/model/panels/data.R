# Rscript data.R: writes panel.csv, an unbalanced and weighted panel with gaps and singletons.
set.seed(16)
panel <- expand.grid(year = 2001:2008, unit = 1:40)
panel <- panel[runif(nrow(panel)) < 0.65 & (panel$unit > 4 | panel$year == 2000 + panel$unit), ]
n <- nrow(panel)
panel$state <- paste0("s", panel$unit %% 9)
panel$firm <- (panel$unit + sample(0:2, n, TRUE)) %% 14
panel$firm[which(panel$unit == 9)[1]] <- 20
# Plants connect the even units with each other, and the odd ones with each other.
panel$plant <- 2 * sample(0:3, n, TRUE) + panel$unit %% 2
panel$kind <- sample(c("a", "b", "c"), n, TRUE)
effect <- rnorm(40)[panel$unit] + rnorm(8)[panel$year - 2000]
error <- rnorm(n) * (1 + panel$unit %% 3) / 2 + rnorm(9)[panel$unit %% 9 + 1] * rnorm(n)
for (name in c("w", "z1", "z2", "z3")) panel[[name]] <- rnorm(n) + effect / 2
panel$x <- with(panel, z1 + z2 / 2 + error / 2 + effect + rnorm(n))
panel$x2 <- with(panel, z3 - z2 + w / 2 + rnorm(n))
panel$y <- with(panel, 3 + x - w / 2 + x2 / 4 + 2 * effect + error)
panel$weight <- rexp(n) + 0.1
for (name in c("w", "z1", "z2", "z3", "x", "x2", "y", "weight")) panel[[name]] <- round(panel[[name]], 4)
for (name in c("y", "x", "z2", "firm")) panel[sample(n, 3), name] <- NA
write.csv(panel, "panel.csv", row.names = FALSE, na = "")
