"""Turns what Keras users pass (padded, masked or ragged lists, weights, variances) into what the ops take."""
