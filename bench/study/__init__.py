"""Whether glare removal improves recall: real labelled surfaces, simulated glare, a detector per imaging method."""
