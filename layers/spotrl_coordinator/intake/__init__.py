"""What users hand in: specs and requests, each answered with a receipt."""
