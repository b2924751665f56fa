# Rscript bglr.R MODEL FOLDER ITERATIONS BURN_IN THIN: one chain of BGLR on the arrays that samplers.py wrote.
given <- commandArgs(TRUE)
setwd(given[2])
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y.bin")
if (given[1] == "RKHS") {
  term <- list(K = matrix(read("kernel.bin"), length(y)), model = "RKHS")
} else {
  # A sharp hyperprior holds the scale of the marker variances where scalegk fixes it.
  x <- matrix(read("codes.bin"), length(y))
  scale <- 2.2 * 0.5 * var(y) / sum(colMeans(x^2))
  term <- list(X = x, model = "BayesA", df0 = 4.2, S0 = scale, shape0 = 1e12, rate0 = 1e12 / scale)
}
set.seed(1)
sizes <- as.integer(given[3:5])
fit <- BGLR::BGLR(y, ETA = list(term), nIter = sizes[1], burnIn = sizes[2], thin = sizes[3], verbose = FALSE)
