"""The attributes and variables that scalegk adds to a Dataset of genotypes and phenotypes."""

# Attributes of a genotype Dataset: where it came from, and how a dosage table was coded.
LOCATION = "scalegk_location"
CODING = "scalegk_coding"
CODING_GUESSED = "scalegk_coding_guessed"  # 1 or 0, since NetCDF has no truth values
ALLELES_SORTED = "scalegk_alleles_sorted"  # The file listed no alleles, so the alphabet chose the one that is counted.
ROWS = "scalegk_rows"
ROWS_GUESSED = "scalegk_rows_guessed"
OPENED = "scalegk_opened"  # the parameters that open it again, as JSON
MISSING_CALLS = "scalegk_missing_calls"
PLOIDY = "scalegk_ploidy"
MERGE = "scalegk_merge"  # names the state in which a merge left a store; also a key of OPENED

# Phenotypes lie along "samples" or, if a sample has several records, along "records" beside this variable.
RECORD_ID = "record_id"
# A pedigree lies along "individuals", and so do phenotypes of which some are its ungenotyped members'.
INDIVIDUAL_ID = "individual_id"
ID_COLUMNS = "scalegk_id_columns"  # in the encoding: the headers of the columns of ids
UNREAD = "scalegk_unread"  # in the encoding: the columns of tables that were not read
UNMATCHED = "scalegk_unmatched"  # in the encoding: ids whose phenotypes were left out
LEFT_OUT = "scalegk_left_out"  # in the encoding: what has been left out so far, why, and the ids
# Attributes of a phenotype: why it is not numeric; and the variable that holds its values as typed,
# where numbers would merge or change a factor's levels.
NOT_NUMERIC = "scalegk_not_numeric"
AS_TYPED = "scalegk_as_typed"
COLUMN_OF = "scalegk_column_of"  # an attribute of a covariate: the variable with two dimensions that it was cut from
