package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/local"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

func pricesCommand() *cobra.Command {
	return group("prices", "Show and update the price table", showPricesCommand(), importPricesCommand())
}

func showPricesCommand() *cobra.Command {
	var f folders
	cmd := &cobra.Command{
		Use: "show [MODEL...]", Short: "Print models' prices as entries of pricing.yaml, with overrides and discounts applied",
		Long:    "Print models' prices per million tokens, with overrides and discounts applied.\nA provider's name lists its models. Without an argument, the ladder's models are shown.",
		Example: "  stipend prices show openai/gpt-5.5\n  stipend prices show anthropic",
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := config.Load(f.configDir(), os.Getenv)
			if err != nil {
				return err
			}
			names, now := slices.Clone(args), time.Now()
			for _, tier := range cfg.Ladder.Tiers {
				if len(args) == 0 {
					names = append(append(names, tier.Model), tier.Fallbacks...)
				}
			}
			entries := map[string]any{}
			for _, name := range names {
				models, err := cfg.Priced(name)
				if err != nil {
					return usageError("%w", err)
				}
				for _, model := range models {
					entries[model.Name] = model.Describe(now)
				}
			}
			fmt.Printf("# %s per million tokens. Price table: %s\n", cfg.Pricing.Currency, show.Line(cmp.Or(strings.TrimSpace(cfg.Catalog.Date+" "+cfg.Catalog.Source), "none")))
			return config.WriteYAML(os.Stdout, map[string]any{"models": entries})
		},
	}
	f.configFlag(cmd)
	return cmd
}

func importPricesCommand() *cobra.Command {
	var f folders
	var date, source string
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Replace the price table with a data.json of genai-prices", Args: cobra.ExactArgs(1),
		Long: `Replace the price table with a data.json of genai-prices (github.com/pydantic/genai-prices).

The table is checked, and written to prices.json in the configuration folder.
A running server takes it up on SIGHUP. A FILE of "-" is read from standard input.`,
		RunE: func(_ *cobra.Command, args []string) error {
			day, err := time.Parse(time.DateOnly, date)
			if err != nil {
				return usageError("--date is a day like 2027-01-31")
			}
			text, err := readText(args[0])
			if err != nil {
				return usageError("%w", err)
			}
			catalog, err := pricing.ImportCatalog([]byte(text), day, source)
			if err != nil {
				return usageError("%s: %w", args[0], err)
			}
			return writeCatalog(&f, catalog)
		},
	}
	f.configFlag(cmd)
	cmd.Flags().StringVar(&date, "date", time.Now().UTC().Format(time.DateOnly), "the table's date, which each charge records")
	cmd.Flags().StringVar(&source, "source", "genai-prices (MIT, Pydantic Services Inc. and contributors)", "whom to credit")
	return cmd
}

// writeCatalog keeps the old table unless the configuration loads with the new one.
func writeCatalog(f *folders, catalog *pricing.Catalog) error {
	dir, err := f.writableConfigDir()
	if err != nil {
		return err
	}
	if _, err := config.LoadWith(dir, os.Getenv, catalog); err != nil {
		return fmt.Errorf("the table is not written: %w", err)
	}
	data, err := catalog.Marshal()
	path := filepath.Join(dir, config.CatalogFile)
	if err == nil {
		err = local.WriteFile(path, data)
	}
	if err != nil {
		return err
	}
	models := 0
	for _, provider := range catalog.Providers {
		models += len(provider.Models)
	}
	fmt.Printf("Wrote %s: %d models of %d providers, dated %s.\nNext: send SIGHUP to a running server.\n", path, models, len(catalog.Providers), catalog.Date)
	return os.Chmod(path, 0o644) //nolint:gosec // it holds no secret, and the server may be another user's
}
