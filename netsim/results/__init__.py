"""The tables of a study, and the folder that holds them. Opening one runs no code."""
