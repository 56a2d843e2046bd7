# Prints the price of $1 items at $2 cents each, less a discount of $3 cents.
echo $(($1 * $2 + $3))
