// Light or dark: as the system has it, until the user chooses the other.
import { useEffect, useState } from "preact/hooks";

const stored = "stipend.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const changes = new EventTarget();

const preferred = () => (system.matches ? "dark" : "light");
const current = () => localStorage.getItem(stored) ?? preferred();

function apply() {
  document.documentElement.dataset.theme = current();
  changes.dispatchEvent(new Event("change"));
}

system.addEventListener("change", apply);
apply();

export function toggleTheme() {
  const next = current() === "dark" ? "light" : "dark";
  if (next === preferred()) localStorage.removeItem(stored);
  else localStorage.setItem(stored, next);
  apply();
}

export function useTheme(): string {
  const [theme, setTheme] = useState(current);
  useEffect(() => {
    const changed = () => setTheme(current());
    changes.addEventListener("change", changed);
    return () => changes.removeEventListener("change", changed);
  }, []);
  return theme;
}
