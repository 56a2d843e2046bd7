# The built-in price table is in USD, and is not used with another currency.
currency: USD

# Prices by provider/model, over those of the table. Token prices are per million, and fees per use.
models:
  simulated/small: {input: 0.10, output: 0.50, context_window: 400000, max_output: 32000}
  simulated/medium: {input: 1, output: 5, context_window: 400000, max_output: 32000}
  simulated/large: {input: 3, output: 15, context_window: 400000, max_output: 32000}

# A share off every price, by provider or provider/model.
discounts: {}
