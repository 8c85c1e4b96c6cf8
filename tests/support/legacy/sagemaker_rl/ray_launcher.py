raise AssertionError("the copy in the source was imported")
