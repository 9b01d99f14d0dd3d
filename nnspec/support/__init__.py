"""Plain PyTorch definitions for what torch.nn lacks.

The emitter reads these files as text, and copies into a model's source each top-level definition that
the model uses. So they import only the emitter's `USUAL_IMPORTS` and one another, and no two define the
same name.
"""
