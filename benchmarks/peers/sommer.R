# Rscript sommer.R JOB FOLDER OUT: fit a population of trials.py, and write its results in the folder OUT.
# JOB is hybrids, all-hybrids (with the untested ones), environments (by the inverse of V), or environments-henderson
# (by the mixed-model equations).
suppressMessages(library(sommer))
given <- commandArgs(TRUE)
records <- read.csv(file.path(given[2], "phenotypes.csv"), stringsAsFactors = TRUE)
save <- function(table, name) write.csv(table, file.path(given[3], name), row.names = FALSE)

dosages <- local({
  ids <- read.table(file.path(given[2], "genotypes.fam"))[[2]]
  path <- file.path(given[2], "genotypes.bed")
  bits <- matrix(as.integer(rawToBits(readBin(path, "raw", file.size(path))[-(1:3)])), 2)
  calls <- matrix(colSums(bits), 4 * ceiling(length(ids) / 4))[seq_along(ids), ]
  `rownames<-`(calls, ids)
})

relationships <- function(ids) {
  means <- colMeans(dosages[ids, ])
  tcrossprod(sweep(dosages[ids, ], 2, means)) / sum(means * (1 - means / 2))
}

hybrids <- function(with_untested) {
  female <- relationships(levels(records$female))
  male <- relationships(levels(records$male))
  of_female <- as.character(records$female)
  of_male <- as.character(records$male)
  if (with_untested) {
    crosses <- kronecker(female, male, make.dimnames = TRUE)
    records$id <- factor(paste(of_female, of_male, sep = ":"), rownames(crosses))
  } else {
    crosses <- female[of_female, of_female] * male[of_male, of_male]
    dimnames(crosses) <- list(records$id, records$id)
  }
  # The formula is evaluated in the global environment.
  list2env(list(of_females = female, of_males = male, of_crosses = crosses), globalenv())
  terms <- ~ vsm(ism(female), Gu = of_females) + vsm(ism(male), Gu = of_males) + vsm(ism(id), Gu = of_crosses)
  fit <- mmes(trait ~ 1, random = terms, data = records, verbose = FALSE, dateWarning = FALSE)
  save(data.frame(variance = unlist(fit$theta)), "variance.csv")
}

# sommer takes the loadings from a first fit with independent environments, and holds them fixed in the second.
environments <- function(henderson) {
  records <- records[order(records$site), ]
  lines <- relationships(levels(records$id))
  if (henderson) {
    lines <- as(as(as(solve(lines + diag(1e-4, nrow(lines))), "dMatrix"), "generalMatrix"), "CsparseMatrix")
    attr(lines, "inverse") <- TRUE
  }
  assign("of_lines", lines, globalenv())
  solved <- function(terms) {
    mmes(trait ~ site, random = terms, rcov = ~ vsm(dsm(site), ism(units)), data = records, henderson = henderson,
         verbose = FALSE, dateWarning = FALSE)
  }
  assign("apart", solved(~ vsm(dsm(site), ism(id), Gu = of_lines))$uList[[1]], globalenv())
  fit <- solved(
    ~ vsm(usm(rrm(site, H = apart, nPC = 2)), ism(id), Gu = of_lines) + vsm(dsm(site), ism(id), Gu = of_lines)
  )
  loadings <- rrm(records$site, H = apart, nPC = 2, returnGamma = TRUE)$Gamma
  values <- fit$uList[[1]] %*% t(loadings) + fit$uList[[2]]
  save(data.frame(id = rownames(values), genetic_value = rowMeans(values)), "predictions.csv")
}

job <- given[1]
took <- system.time(
  if (endsWith(job, "hybrids")) hybrids(job == "all-hybrids") else environments(endsWith(job, "henderson"))
)
save(data.frame(seconds = took[["elapsed"]]), "seconds.csv")
