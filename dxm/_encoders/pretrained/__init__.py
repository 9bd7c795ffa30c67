"""Pretrained encoders, through transformers, which is imported only when one is used."""
