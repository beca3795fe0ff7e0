"""The generic bandits that the papers compare against. They see a reward, and have no model."""
