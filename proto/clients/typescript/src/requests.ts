import { create, type DescMessage, isMessage, type MessageInitShape, type MessageShape, ScalarType } from "@bufbuild/protobuf";

/** Makes a request. Unlike create alone, it refuses an unknown field, so that a misspelt budget or limit is never ignored. */
export function request<Schema extends DescMessage>(schema: Schema, fields: MessageInitShape<Schema>): MessageShape<Schema> {
  check(schema, fields);
  return create(schema, fields);
}

function check(schema: DescMessage, fields: unknown): void {
  if (fields === undefined || fields === null || schema.typeName === "google.protobuf.Struct" || isMessage(fields, schema)) return;
  if (typeof fields !== "object") throw new TypeError(`${schema.name} is an object, not a ${typeof fields}`);
  for (const [name, value] of Object.entries(fields) as [string, unknown][]) {
    const member = schema.members.find((m) => m.localName === name);
    if (!member) throw new TypeError(`${schema.name} has no field ${name}: its fields are ${schema.members.map((m) => m.localName).join(", ")}`);
    if (member.kind === "oneof" || value === undefined) continue;
    if (member.fieldKind === "scalar" && member.scalar === ScalarType.STRING && typeof value !== "string") {
      throw new TypeError(`${name} is a string, not a ${typeof value}`);
    }
    if (member.message && member.fieldKind !== "map") {
      for (const part of [value].flat()) check(member.message, part);
    }
  }
}

/** A key that makes a request safe to repeat. randomUUID would do, but a page has it only over HTTPS. */
export function randomKey(): string {
  return Array.from(crypto.getRandomValues(new BigUint64Array(2)), (part) => part.toString(36)).join("-");
}
