"""Healthy: Stable-Baselines3 collects rollouts, and then trains on them for some epochs."""

from stable_baselines3 import PPO

PPO("MlpPolicy", "CartPole-v1", n_steps=512, n_epochs=4, seed=0, device="cpu").learn(5000)
