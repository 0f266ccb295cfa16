"""The data that everything else passes around: evidence, findings, reports and errors."""
