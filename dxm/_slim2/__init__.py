"""SliM2: Zhuang et al., Supervised Coupled Dictionary Learning with Group Structures (2013)."""
