"""Exact search at the speed of memory: a scan of quantised copies bounds every score.

A score is a sum of one or two *terms*, each a power of an inner product. A term's item vectors are
*wide* if they have many columns, and are then kept as int8 and int4 codes. *Narrow* ones, such as
class scores, are kept as int16. A *tile* is the items whose bounds are computed together, and a
*panel* the few of them that one register multiplies. Only the items whose upper bound reaches the
best lower bounds are scored exactly.
"""
