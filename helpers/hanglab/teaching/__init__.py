"""For instructors and CI: the class view, verification and the static edition."""
