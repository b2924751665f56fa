# Rscript fit.R PEER OUT PHENOTYPES.csv INPUT...: write variance.csv and predictions.csv in the folder OUT.
# INPUT is a .bed or a table of dosages; for the peer "aireml", it is the .grm.bin of each kernel.
given <- commandArgs(TRUE)
y <- read.csv(given[3])$trait
input <- given[-(1:3)]

open_genotypes <- function() {
  if (endsWith(input, ".bed")) return(gaston::read.bed.matrix(sub(".bed$", "", input), verbose = FALSE))
  gaston::as.bed.matrix(as.matrix(read.csv(input, row.names = 1)))
}

# G by BLAS, in blocks of markers. rrBLUP's own A.mat holds several dense copies of the genotypes.
relationships <- function() {
  x <- if (endsWith(input, ".bed")) open_genotypes() else as.matrix(read.csv(input, row.names = 1))
  total <- divisor <- 0
  for (block in split(seq_len(ncol(x)), seq_len(ncol(x)) %/% 4096)) {
    z <- if (is.matrix(x)) x[, block] else gaston::as.matrix(x[, block])
    means <- colMeans(z)
    total <- total + tcrossprod(z - rep(means, each = nrow(z)))
    divisor <- divisor + sum(means * (1 - means / 2))
  }
  unname(total) / divisor
}

fits <- list(
  gaston = function() {
    x <- open_genotypes()
    x@mu <- 2 * x@p  # one scale for all markers gives VanRaden's first matrix
    x@sigma <- rep(sqrt(mean(2 * x@p * (1 - x@p))), ncol(x))
    gaston::standardize(x) <- "mu_sigma"
    kernel <- gaston::GRM(x, which.snps = rep(TRUE, ncol(x)), autosome.only = FALSE)
    fit <- gaston::lmm.diago(y, eigenK = eigen(kernel, symmetric = TRUE), verbose = FALSE)
    list(c(fit$tau, fit$sigma2), fit$BLUP_omega)
  },
  rrBLUP = function() {
    fit <- rrBLUP::mixed.solve(y, K = relationships())
    list(c(fit$Vu, fit$Ve), fit$u)
  },
  BGLR = function() {
    term <- list(K = relationships(), model = "RKHS")
    set.seed(1)
    fit <- BGLR::BGLR(y, ETA = list(term), verbose = FALSE, saveAt = paste0(given[2], "/"))
    list(c(fit$ETA[[1]]$varU, fit$varE), fit$ETA[[1]]$u)
  },
  aireml = function() {
    read <- function(file) {
      kernel <- matrix(0, length(y), length(y))
      kernel[upper.tri(kernel, diag = TRUE)] <- readBin(file, "double", file.size(file) / 4, size = 4)
      kernel + t(kernel) - diag(diag(kernel))
    }
    fit <- gaston::lmm.aireml(y, K = lapply(input, read), verbose = FALSE)
    list(c(fit$tau, fit$sigma2), fit$BLUP_omega)
  }
)

found <- fits[[given[1]]]()
write.csv(data.frame(variance = found[[1]]), file.path(given[2], "variance.csv"))
write.csv(data.frame(genetic_value = as.vector(found[[2]])), file.path(given[2], "predictions.csv"))
