//! Payments and refunds whose outcome is unknown.

use homeward_proto::admin::ListOpenCommandsRequest;
use maud::{Markup, html};

use super::Page;
use crate::{
    console::{
        form::Form,
        html::{cells, gaps, id_link, next_page, state, tab_bar, table},
        operator::Operator,
    },
    output::seconds,
    reconcile::amount_of,
};

pub(super) async fn list(operator: Operator, form: Form) -> Page {
    let all = form.text("all") == "true";
    let request = ListOpenCommandsRequest { include_processing: all, page_token: form.text("page") };
    let open = operator.answer(operator.admin().list_open_commands(request).await)?;
    let header = ["Order", "State", "Tenant", "Command", "Age", "Amount", "Last evidence"];
    let if_empty = match (open.gaps.is_empty(), all) {
        (false, _) => "None in the regions that answered.",
        (true, true) => "No payment or refund is open.",
        (true, false) => "No payment or refund has an unknown outcome.",
    };
    let content = html! {
        p.muted { "Homeward keeps asking the provider about these. Step in when it cannot get an answer." }
        (tabs(if all { "/payments?all=true" } else { "/payments" }))
        (gaps(&open.gaps))
        section.card {
            (table(header, &open.commands, if_empty, |command| {
                let order = command.order.clone().unwrap_or_default();
                cells![
                    id_link("orders", &order.id),
                    state(command.state().name()),
                    order.tenant_id,
                    command.command,
                    seconds(command.age_seconds),
                    html! { span.id { (amount_of(command)) } },
                    html! { span.text { (command.evidence) } },
                ]
            }))
            (next_page(&format!("/payments?all={all}"), &open.next_page_token))
        }
    };
    Ok(operator.page("Payments", content))
}

/// Unknown claims are beside unknown payments, because both wait for the same people.
pub(super) fn tabs(current: &str) -> Markup {
    let tabs =
        [("/payments", "Unknown"), ("/payments?all=true", "Also processing"), ("/payments/claims", "Unknown claims")];
    tab_bar("Which outcomes", tabs.map(|(path, name)| (path.to_owned(), name, path == current)))
}
