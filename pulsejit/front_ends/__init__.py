"""The signal processing around a model of spectra, which makes one graph from wave to wave."""
