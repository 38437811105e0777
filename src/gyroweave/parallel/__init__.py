"""Many ranks: the layout, and all of the solver's communication."""
