"""Average precision, escape and false-reject rates, threshold selection and reports."""
