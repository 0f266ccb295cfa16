"""What lessons display. Each control also has a form that needs no kernel."""
