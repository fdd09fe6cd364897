"""The experiments on the thesis's own three methods. They need `clmodels` alone."""
