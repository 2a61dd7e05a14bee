"""Import paths that scripts written for biocypher/karenina use."""
