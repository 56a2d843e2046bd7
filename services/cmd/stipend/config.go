package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	defaults "github.com/stipend-run/stipend/config"
	"github.com/stipend-run/stipend/pkg/config"
)

func configCommand() *cobra.Command {
	var f folders
	check := &cobra.Command{
		Use: "check", Short: "Print the effective configuration, or each fault with its file and key", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cfg, err := config.Load(f.configDir(), os.Getenv)
			if err != nil {
				return err
			}
			for _, warning := range cfg.Warnings {
				fmt.Fprintln(os.Stderr, "warning:", warning)
			}
			if cfg.Simulated {
				fmt.Println("# The models are simulated: no provider is configured, or has a key.")
			}
			return cfg.Show(os.Stdout)
		},
	}
	f.configFlag(check)
	return group("config", "Check the configuration", check)
}

func initCommand() *cobra.Command {
	var f folders
	cmd := &cobra.Command{
		Use: "init [DIR]", Short: "Write a configuration folder to edit", Args: cobra.MaximumNArgs(1),
		Long: "Write a configuration folder to edit. It is ~/.config/stipend unless you name another. No file is overwritten.",
		RunE: func(_ *cobra.Command, args []string) error {
			f.config = cmp.Or(strings.Join(args, ""), f.config)
			dir, err := f.writableConfigDir()
			if err != nil {
				return err
			}
			if err := writeStarter(dir); err != nil {
				return err
			}
			fmt.Printf("Next: edit them, then `stipend config check --config %[1]s` and `stipend up --config %[1]s`\n", dir)
			return nil
		},
	}
	f.configFlag(cmd)
	return cmd
}

var settingLine = regexp.MustCompile(`(?m)^([^#\n])`)

// writeStarter writes the defaults. What depends on the provider is commented out, so that a key in the environment still chooses it.
func writeStarter(dir string) error {
	cfg, err := config.Load("", os.Getenv)
	if err != nil {
		return err
	}
	provider := cfg.Ladder.First(false).Models[0].Provider.Name
	for _, name := range config.Names {
		source, path := name+".yaml", filepath.Join(dir, name+".yaml")
		if name == "tiers" {
			source = "ladders/" + provider + ".yaml"
		}
		content, err := fs.ReadFile(defaults.Files, source)
		if err != nil {
			return err
		}
		if name != "budgets" && name != "runtime" && name != "alerts" {
			content = append([]byte("# These are the defaults. Remove the # before what you change.\n\n"), settingLine.ReplaceAll(content, []byte("# $1"))...)
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644) //nolint:gosec // it holds no secret
		if errors.Is(err, fs.ErrExist) {
			fmt.Println("kept ", path)
			continue
		} else if err != nil {
			return err
		}
		_, err = file.Write(content)
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
		fmt.Println("wrote", path)
	}
	return nil
}
