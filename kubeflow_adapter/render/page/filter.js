// The filter: words, and comparisons such as size_mb<5, 1<depth<5 or optimizer=sgd,adam. A trial has to match all of them.

const TOKEN = /(?<space>\s*)(?:(?<sign>[<>=!≤≥≠]+)|(?<comma>,)|(?<word>"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)<>=]*\)|[^\s<>=!≤≥≠,]+))/gy;
const TYPESET = { "≤": "<=", "≥": ">=", "≠": "!=", "==": "=" };
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const MIRRORED = { "<": ">", "<=": ">=", ">": "<", ">=": "<=" };
const SECONDS = { s: 1, sec: 1, m: 60, min: 60, h: 3600, d: 86400 };
const THOUSANDS = /^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/;

const unquoted = (text) => text.replace(/^(["'])(.*)\1$/, "$2");
const plain = (value) => String(value).toLowerCase().replaceAll("_", " ").replaceAll(", ", ",");
const savedOf = (trial) => trial.saved[0];
const errorOf = (trial) => trial.error;

function columnsNow() {
  const columns = new Map([["saved", savedOf], ["error", errorOf]]);
  for (const kind of ["metrics", "parameters"]) {
    for (const name of new Set(trials.flatMap((trial) => [...trial[kind].keys()]))) columns.set(name, (trial) => trial[kind].get(name));
  }
  // A metric of that name hides ours, which is then found as its heading spells it.
  if (columns.get("saved") !== savedOf) columns.set("Saved", savedOf);
  if (columns.get("error") !== errorOf) columns.set("Error", errorOf);
  // These come last, because the header's links rely on them whatever the parameters are called.
  return columns.set("state", stateOf).set("trial", (trial) => trial.name);
}

// The end of a long name will do, as `rate` does for Trainer.custom_config.rate.
function namesLike(name, columns) {
  const ways = [(known) => known === name, (known) => plain(known) === plain(name), (known) => plain(known).endsWith(`.${plain(name)}`)];
  return ways.map((way) => [...columns.keys()].filter(way)).find((some) => some.length) ?? [];
}

class Filter {
  constructor(text, wordsOf) {
    Object.assign(this, { text, wordsOf, columns: columnsNow(), tests: [], problems: [], readings: [] });
    this.tokens = [...text.matchAll(TOKEN)].map(({ groups, index, 0: whole }) => ({ ...groups, start: index, end: index + whole.length }));
    for (this.at = 0; this.at < this.tokens.length;) {
      if (this.peek().comma) this.at++;
      else this.term();
    }
  }

  peek(ahead = 0) {
    return this.tokens[this.at + ahead] ?? {};
  }

  matchesSome(test) {
    return trials.some((trial, number) => test(trial, this.wordsOf.get(number)));
  }

  term() {
    const { start } = this.peek();
    const [sides, signs] = [[this.side()], []];
    while (this.peek().sign) {
      signs.push(TYPESET[this.peek().sign] ?? this.peek().sign);
      this.at++;
      sides.push(this.side(sides.at(-1)[0], signs.at(-1)));
    }
    const term = this.text.slice(start, this.peek(-1).end).trim();
    try {
      const tests = signs.length ? signs.map((sign, at) => this.comparison(sides[at], sign, sides[at + 1], signs.length > 1)) : this.word(sides[0].join(","));
      const test = (...given) => tests.every((part) => part(...given));
      this.tests.push(test);
      if (!this.matchesSome(test)) this.problems.push(`No trial matches “${term}”.`);
    } catch (error) {
      this.problems.push(`Did not understand “${term}”: ${error.message}.`);
    }
  }

  // One side of a sign, in the parts that its commas make. Any other comma only ends a term.
  side(name, sign) {
    if (!this.peek().word) return [];
    const parts = [this.tokens[this.at++].word];
    const [valueOf] = namesLike(unquoted(name ?? ""), this.columns).map((known) => this.columns.get(known));
    if (valueOf === savedOf && Object.hasOwn(SECONDS, this.peek().word ?? "") && !this.peek(1).sign) parts[0] += this.tokens[this.at++].word;
    while (this.peek().comma && this.peek(1).word && this.goesOn(parts, valueOf, sign)) {
      parts.push(this.peek(1).word);
      this.at += 2;
    }
    return parts;
  }

  goesOn(parts, valueOf, sign) {
    const [next, isTight] = [this.peek(1).word, !this.peek().space && !this.peek(1).space];
    const joined = [...parts, next].join(",");
    const areDigits = isTight && /\d$/.test(parts.at(-1)) && /^\d/.test(next);
    if (this.peek(2).sign) return areDigits && (!sign || /^0\d/.test(next)); // As in 1,000<x.
    if (!sign) return areDigits || (isTight && this.matchesSome((_, words) => words.includes(plain(joined))));
    if (Object.hasOwn(ORDERS, sign) || !valueOf) return areDigits;
    if (this.isNumeric(valueOf)) return !Number.isNaN(Number(next));
    const isValue = (text) => trials.some((trial) => `${plain(valueOf(trial))},`.startsWith(`${plain(unquoted(text))},`));
    return isTight || isValue(next) || isValue(joined) || (valueOf === stateOf && STATES.map(plain).includes(plain(next)));
  }

  isNumeric(valueOf) {
    const values = trials.map(valueOf).filter((value) => ![undefined, "nan", "inf", "-inf"].includes(value));
    return values.length > 0 && values.every((value) => typeof value === "number");
  }

  word(text) {
    if (["and", "&&"].includes(text.toLowerCase())) return [];
    if (["or", "||", "not"].includes(text.toLowerCase())) throw new Error("a trial has to match every term. For either of two values write name=a,b, and to leave some out use !=");
    return [(_, words) => words.includes(plain(unquoted(text)))];
  }

  comparison(left, sign, right, isChained) {
    if (!left.length || !right.length) throw new Error("a comparison needs a name before its sign, and a value after it");
    if (!Object.hasOwn(ORDERS, sign) && !["=", "!="].includes(sign)) throw new Error(`${sign} is none of <, <=, >, >=, = and !=`);
    if (isChained && !Object.hasOwn(ORDERS, sign)) throw new Error("only a range has two signs, as in 1<x<5. Put quotes around a value that has one");
    const isName = (parts) => namesLike(unquoted(parts.join(",")), this.columns).length > 0;
    if (!isName(left) && (isName(right) || /^[-+.]?\d/.test(left[0]))) [left, sign, right] = [right, MIRRORED[sign] ?? sign, left];
    const name = unquoted(left.join(","));
    const found = namesLike(name, this.columns);
    if (!found.length) throw new Error(`there is no ${name}. Try ${[...this.columns.keys()].slice(-14).join(", ")}`);
    if (found.length > 1) throw new Error(`${name} could be ${found.join(" or ")}`);
    const valueOf = this.columns.get(found[0]);
    if (!Object.hasOwn(ORDERS, sign)) {
      const tests = this.equalities(name, valueOf, right);
      return (trial) => tests.some((test) => test(trial)) === (sign === "=");
    }
    const number = this.number(right.join(","), valueOf);
    if (!trials.some((trial) => typeof valueOf(trial) === "number")) throw new Error(`${name} has no numbers, so use = or !=`);
    return (trial) => typeof valueOf(trial) === "number" && ORDERS[sign](valueOf(trial), number);
  }

  // A comma in a number groups thousands, or is the decimal point. The page says which it took it for.
  number(written, valueOf) {
    const text = unquoted(written);
    const [, digits, unit] = (valueOf === savedOf && text.match(/^(.*?) ?(s|sec|m|min|h|d)$/)) || [text, text, "s"];
    const number = Number((THOUSANDS.test(digits) ? digits.replaceAll(",", "") : digits.replace(",", ".")).replace("−", "-") || NaN);
    if (Number.isNaN(number)) throw new Error(`${text} is no number`);
    if (digits.includes(",")) this.readings.push(`reading ${digits} as ${number}`);
    return number * SECONDS[unit];
  }

  // A test for each value that will do. Commas make a list, unless some trial has the very value that they spell.
  equalities(name, valueOf, parts) {
    const equalTo = (written) => {
      const text = unquoted(written);
      if (valueOf === errorOf) return (trial) => (text ? plain(trial.error).includes(plain(text)) : !trial.error);
      const number = this.isNumeric(valueOf) && !/^(nan|-?inf)$/i.test(text) ? this.number(text, valueOf) : Number(text || NaN);
      // A number also matches as the table shows it.
      const asShown = (trial) => (valueOf === savedOf ? parseFloat(trial.saved[1]) * SECONDS[trial.saved[1].split(" ")[1]] : Number(shown(valueOf(trial))));
      return (trial) => (typeof valueOf(trial) === "number" ? [valueOf(trial), asShown(trial)].includes(number) : valueOf(trial) !== undefined && plain(valueOf(trial)) === plain(text));
    };
    if (parts.length === 1) return [equalTo(parts[0])];
    const whole = parts.join(",");
    if (!this.isNumeric(valueOf) || THOUSANDS.test(whole) || /^[-+]?\d+,\d+(e-?\d+)?$/.test(whole)) {
      const readings = [...this.readings];
      const test = equalTo(whole);
      if (this.matchesSome(test) || /^0\d/.test(parts[1])) return [test];
      this.readings = readings;
    }
    const tests = parts.map(equalTo);
    const missing = parts.filter((_, at) => !this.matchesSome(tests[at]));
    if (missing.length && missing.length < parts.length) this.readings.push(`and none has ${name}=${missing.join(",")}`);
    return tests;
  }
}
