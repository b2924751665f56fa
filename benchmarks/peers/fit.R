# Rscript fit.R PEER OUT PHENOTYPES.csv INPUT...: write variance.csv and predictions.csv in the folder OUT.
# INPUT is a .bed or a table of dosages; for the peer "aireml", it is the .grm.bin of each kernel.
given <- commandArgs(TRUE)
y <- read.csv(given[3])$trait
input <- given[-(1:3)]

open_bed <- function() gaston::read.bed.matrix(sub(".bed$", "", input), verbose = FALSE)
is_bed <- endsWith(input[1], ".bed")
dosages <- function() if (is_bed) gaston::as.matrix(open_bed()) else as.matrix(read.csv(input, row.names = 1))

fits <- list(
  gaston = function() {
    x <- if (is_bed) open_bed() else gaston::as.bed.matrix(dosages())
    x@mu <- 2 * x@p  # one scale for all markers gives VanRaden's first matrix
    x@sigma <- rep(sqrt(mean(2 * x@p * (1 - x@p))), ncol(x))
    gaston::standardize(x) <- "mu_sigma"
    kernel <- gaston::GRM(x, which.snps = rep(TRUE, ncol(x)), autosome.only = FALSE)
    fit <- gaston::lmm.diago(y, eigenK = eigen(kernel, symmetric = TRUE), verbose = FALSE)
    list(c(fit$tau, fit$sigma2), fit$BLUP_omega)
  },
  rrBLUP = function() {
    fit <- rrBLUP::mixed.solve(y, K = rrBLUP::A.mat(dosages() - 1, min.MAF = 0))
    list(c(fit$Vu, fit$Ve), fit$u)
  },
  BGLR = function() {
    z <- scale(dosages(), scale = FALSE)
    p <- attr(z, "scaled:center") / 2
    term <- list(K = tcrossprod(z) / sum(2 * p * (1 - p)), model = "RKHS")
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
