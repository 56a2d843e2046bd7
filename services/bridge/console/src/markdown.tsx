// Markdown as elements. No string ever becomes markup, so HTML in it shows as text.
import { Lexer, type MarkedToken, type Token } from "marked";
import { type ComponentChildren, h } from "preact";
import { useMemo } from "preact/hooks";

/** Longer text is shown as it is, since it would be parsed again for each piece that arrives. */
const maxParsed = 50_000;

/** A link, if it leads to the web. Nothing remote is loaded into the page, so pictures are links too. */
export const Link = ({ to, children }: { to: string; children: ComponentChildren }) =>
  /^https?:\/\//i.test(to) ? <a href={to} title={to} target="_blank" rel="noopener noreferrer">{children}</a> : <>{children}</>;

const render = (tokens: Token[] = []): ComponentChildren => (tokens as MarkedToken[]).map(element);

function element(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "heading":
      return h(`h${Math.min(token.depth + 2, 6)}`, null, render(token.tokens));
    case "paragraph":
      return <p>{render(token.tokens)}</p>;
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return h(token.type, null, render(token.tokens));
    case "text":
      return token.tokens ? render(token.tokens) : token.raw;
    case "escape":
      return token.text;
    case "code":
      return <pre>{token.text}</pre>;
    case "codespan":
      return <code>{token.text}</code>;
    case "link":
      return <Link to={token.href}>{render(token.tokens)}</Link>;
    case "image":
      return <Link to={token.href}>{token.text || "picture"}</Link>;
    case "list": {
      const items = token.items.map((item) => <li>{render(item.tokens)}</li>);
      return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
    }
    case "table":
      return (
        <div class="scroll">
          <table>
            <thead><tr>{token.header.map((cell) => <th>{render(cell.tokens)}</th>)}</tr></thead>
            <tbody>{token.rows.map((row) => <tr>{row.map((cell) => <td>{render(cell.tokens)}</td>)}</tr>)}</tbody>
          </table>
        </div>
      );
    case "br":
    case "hr":
      return h(token.type, null);
    case "space":
      return null;
    case "html":
      return token.block ? <p>{token.raw}</p> : token.raw;
    default:
      return token.raw;
  }
}

function parse(text: string): ComponentChildren {
  try {
    return text.length > maxParsed ? <p>{text}</p> : render(Lexer.lex(text));
  } catch {
    return <p>{text}</p>; // nested too deeply
  }
}

export function Markdown({ text, streaming }: { text: string; streaming?: boolean }) {
  return <div class={streaming ? "prose streaming" : "prose"}>{useMemo(() => parse(text), [text])}</div>;
}
