"""Zhang et al., "Grounded, Controllable and Debiased Image Completion with Lexical Semantics", CVPRW 2021."""
