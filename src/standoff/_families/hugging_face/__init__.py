"""Hugging Face models as they are. They are too large to read, so each is a black box.

models.py     recognises them, without importing a library that the caller has not
answers.py    a pipeline's lists of labels and scores, as a matrix
texts.py      a text-classification pipeline, and the texts that are too long for it
encoders.py   a sentence-transformers encoder in front of a scikit-learn classifier
images.py     an image-classification pipeline, with gradients for the attack
"""
