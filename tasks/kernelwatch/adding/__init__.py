"""Works out an op's declaration from a reference and an example, by trying the reference on other calls."""
