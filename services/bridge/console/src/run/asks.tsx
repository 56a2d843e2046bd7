// What a run asks of a person.
import { runs, useRight, useSession } from "../api";
import { indent } from "../format";
import { Right } from "../gen/stipend/v1/key_pb";
import { useAction } from "../hooks";
import { Money, Notice, When } from "../ui";
import type { Approval, Budget, Pause } from "./feed";

const NoRight = () => <p class="about">Answering needs a key with the approve right.</p>;

/** The second half of a double click could land on the next approval, which has moved up. */
const onlyOnce = (event: MouseEvent) => event.detail > 1 && event.preventDefault();

/** Writes out the characters that hide text or turn it around, as JSON would. */
const visible = (json: string) => json.replace(/\p{Cf}/gu, (hidden) => hidden.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`));

export function ApprovalCard({ approval }: { approval: Approval }) {
  const { busy, error, submit } = useAction();
  // The digest ties the decision to the arguments that are shown.
  const decide = submit((field) =>
    runs.resolveApproval({ approvalId: approval.id, digest: approval.digest, approve: field("decision") === "approve", reason: field("reason") }));
  return (
    <form class="card ask stack" aria-label="Approval" onSubmit={decide}>
      <header>
        <h2>{approval.nodeId} needs approval for <code>{approval.tool}</code></h2>
        <small>
          {Number(approval.price) > 0 && <>Costs at most <Money amount={approval.price ?? "0"} />. </>}
          {approval.expiresAt && <>Expires <When time={approval.expiresAt} /></>}
        </small>
      </header>
      <pre tabIndex={0}>{visible(indent(approval.arguments))}</pre>
      <Notice tone="danger">{error}</Notice>
      {useRight(Right.APPROVE) ? (
        <div class="row">
          <button name="decision" value="approve" class="primary" disabled={busy} onClick={onlyOnce}>Approve</button>
          <button name="decision" value="reject" disabled={busy}>Reject</button>
          {/* Enter would press the first button, and somebody who types a reason may well mean the second. */}
          <input name="reason" aria-label="Reason" placeholder="Reason (optional)" onKeyDown={(event) => event.key === "Enter" && event.preventDefault()} />
        </div>
      ) : <NoRight />}
    </form>
  );
}

export function TopUpForm({ runId, budget, needed = "0", onDone }: { runId: string; budget: Budget; needed?: string; onDone?: () => void }) {
  const { currency } = useSession();
  const { busy, error, submit } = useAction();
  const enough = 2 * Math.max(Number(budget.ceiling), Number(budget.spent) + Number(budget.unconfirmed) + Number(needed));
  const suggested = enough.toLocaleString("en", { maximumSignificantDigits: 2, useGrouping: false });
  if (!useRight(Right.APPROVE)) return <NoRight />;
  return (
    <form class="stack" onSubmit={submit((field) => runs.topUpRun({ runId, budget: field("budget") }).then(onDone))}>
      <div class="row">
        <label class="row">New ceiling ({currency})<input name="budget" required inputMode="decimal" size={10} defaultValue={suggested} /></label>
        <button class="primary" disabled={busy}>Top up</button>
      </div>
      <Notice tone="danger">{error}</Notice>
    </form>
  );
}

export const PauseCard = ({ runId, budget, pause }: { runId: string; budget: Budget; pause: Pause }) => (
  <section class="card ask stack" aria-label="Top-up">
    <header>
      <h2>The run has reached its ceiling of <Money amount={budget.ceiling} /></h2>
      {pause.expiresAt && <small>Ends <When time={pause.expiresAt} /></small>}
    </header>
    <p class="about reason">{pause.reason}</p>
    <TopUpForm key={budget.ceiling} runId={runId} budget={budget} needed={pause.needed} />
  </section>
);
