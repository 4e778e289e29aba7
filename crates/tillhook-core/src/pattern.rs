//! Patterns that pick event and fact types.

/// Whether `pattern` picks the fact type or snapshot event type `kind`.
///
/// `*` stands for any run of characters. Nothing else is special, since type names contain dots and brackets.
///
/// ```
/// use tillhook_core::pattern::matches;
///
/// assert!(matches("customer.*.deleted", "customer.subscription.deleted"));
/// assert!(!matches("order.*", "access.changed"));
/// ```
pub fn matches(pattern: &str, kind: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == kind };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = kind.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    middle.split('*').fold(between, |rest, piece| Some(rest?.split_once(piece)?.1)).is_some()
}

/// Whether `pattern` picks the event type `kind`.
///
/// Stripe's SDKs refuse a thin event where they expect a snapshot, so a thin event matches only a pattern that begins
/// `v1.` or `v2.`.
pub fn matches_event(pattern: &str, kind: &str, thin: bool) -> bool {
    (!thin || is_thin(pattern)) && matches(pattern, kind)
}

/// Whether a type or a pattern is one of thin events.
pub fn is_thin(kind: &str) -> bool {
    kind.starts_with("v1.") || kind.starts_with("v2.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        for (pattern, kind, expected) in [
            ("*", "invoice.paid", true),
            ("invoice.paid", "invoice.paid", true),
            ("invoice.paid", "invoice.paid_out", false),
            ("invoice.*", "invoice_payment.paid", false),
            ("*.paid", "invoice.paid", true),
            ("*.paid", "invoice.voided", false),
            ("c*.sub*.*ed", "customer.subscription.updated", true),
            ("*a*b*", "ba", false),
            ("ab*bc", "abc", false),
            ("v2.core.account[identity].*", "v2.core.account[identity].updated", true),
            ("v2.core.account[identity].*", "v2.core.accounti.updated", false),
        ] {
            assert_eq!(matches(pattern, kind), expected, "{pattern} against {kind}");
        }
    }

    #[test]
    fn thin_events_must_be_asked_for_by_version() {
        assert!(matches_event("*", "invoice.paid", false));
        assert!(!matches_event("*", "v1.invoice.paid", true));
        assert!(matches_event("v1.*", "v1.invoice.paid", true));
        assert!(matches_event("v2.*", "v2.core.account.updated", true));
        assert!(!matches_event("v2.*", "v1.invoice.paid", true));
    }
}
