"""The implicit step for collisions and trapping: h⁺ − h = τ 𝒜 (H⁺ + H), with τ = Δt/2.

docs/collisions.md explains the factored form, and its notation is used here.
"""
